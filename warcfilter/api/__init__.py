"""The functions that users call. Each mirrors a command; `warcfilter` exports them."""
