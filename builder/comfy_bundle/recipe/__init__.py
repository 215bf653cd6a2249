"""Recipes: what a bundle should hold. docs/recipes.md describes the file."""

from comfy_bundle.recipe.loading import load_recipe, shipped_names
from comfy_bundle.recipe.model import Recipe

__all__ = ["Recipe", "load_recipe", "shipped_names"]
