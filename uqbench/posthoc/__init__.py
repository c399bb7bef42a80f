"""What is fitted after a method, and works with any of them."""
