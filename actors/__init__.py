"""Ray actors and the plain classes behind them. Internal."""
