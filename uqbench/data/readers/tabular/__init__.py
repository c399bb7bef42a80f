"""Tables in the formats that need more than NumPy, and what training reads from them."""
