"""Which commit changed the speed: bisection and history."""
