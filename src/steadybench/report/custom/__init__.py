"""Tables and plots of the user's own choice, from any table. Planning imports `choices` and `filters`."""
