import comfy.model_patcher  # noqa: F401
