from uqbench.maths.exporting import chunks

__all__ = ["chunks"]
