"""How many requests a model can serve: measured points, a simulated server, and what is made of them."""
