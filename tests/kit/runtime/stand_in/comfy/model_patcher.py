import copy
import itertools

import torch

from comfy.memory_management import vram
from comfy.patcher_extension import WrapperExecutor

_addresses = itertools.count()


class ModelPatcher:
    load_device = torch.device("cpu")

    def clone(self, disable_dynamic=False):
        clone = copy.copy(self)
        clone.wrappers, clone.dynamic = dict(self.wrappers), self.dynamic and not disable_dynamic
        return clone

    def is_dynamic(self):
        return self.dynamic

    def loaded_size(self):
        return 0

    def get_model_object(self, name):
        return getattr(self.model, name)

    def add_wrapper_with_key(self, wrapper_type, key, wrapper):
        self.wrappers[key] = wrapper

    def remove_wrappers_with_key(self, wrapper_type, key):
        self.wrappers.pop(key, None)

    def add_object_patch(self, name, obj):
        owner, _, attribute = name.rpartition(".")
        setattr(self.model.get_submodule(owner), attribute, obj)


class ModelPatcherDynamic(ModelPatcher):
    def __init__(self, model):
        self.model, self.dynamic, self.lora = model, True, 0.0
        self.wrappers, self.model_options = {}, {}

    def load(self):
        for layer in self.model.modules():
            if hasattr(layer, "comfy_cast_weights"):
                if not hasattr(layer, "_v"):
                    layer._v = vram, next(_addresses), tuple(layer.weight.shape)
                if getattr(layer, "lora", None) != self.lora:
                    layer._v_signature = None
                layer.lora, layer.weight._model_dtype = self.lora, layer.weight.dtype

    def sample(self, x, **transformer_options):
        self.load()
        return self.step(x, **transformer_options)

    def step(self, x, **transformer_options):
        return self.through(list(self.wrappers.values()), x, transformer_options)

    def through(self, wrappers, x, transformer_options):
        return WrapperExecutor(self.model, wrappers)(x, transformer_options)
