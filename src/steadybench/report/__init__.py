"""Tables, plots and exports, all made from records."""
