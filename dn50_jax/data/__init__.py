"""Where training images come from, and the Grain pipeline that cuts them into patches."""
