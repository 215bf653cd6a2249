import copy
import itertools
from types import SimpleNamespace

from comfy.memory_management import vram

_addresses = itertools.count()


class ModelPatcher:
    def add_object_patch(self, name, obj):
        owner, _, attribute = name.rpartition(".")
        setattr(self.model.get_submodule(owner), attribute, obj)


class ModelPatcherDynamic(ModelPatcher):
    def __init__(self, model):
        self.model, self.dynamic, self.lora = model, True, 0.0
        self.wrappers, self.model_options = {}, {}

    def clone(self, disable_dynamic=False):
        clone = copy.copy(self)
        clone.wrappers, clone.dynamic = dict(self.wrappers), self.dynamic and not disable_dynamic
        return clone

    def is_dynamic(self):
        return self.dynamic

    def get_model_object(self, name):
        return getattr(self.model, name)

    def add_wrapper_with_key(self, stage, key, wrapper):
        self.wrappers[key] = wrapper

    def remove_wrappers_with_key(self, stage, key):
        self.wrappers.pop(key, None)

    def load(self):
        for layer in self.model.modules():
            if hasattr(layer, "comfy_cast_weights"):
                if not hasattr(layer, "_v"):
                    layer._v = vram, next(_addresses), tuple(layer.weight.shape)
                if getattr(layer, "lora", None) != self.lora:
                    layer._v_signature = None
                layer.lora = self.lora

    def sample(self, x, **transformer_options):
        self.load()
        return self.step(x, **transformer_options)

    def step(self, x, **transformer_options):
        class Executor(SimpleNamespace):
            def __call__(self, *args):
                return self.class_obj.diffusion_model(*args)

        executor = Executor(class_obj=self.model)
        wrapper = self.wrappers.get("torch.compile")
        return wrapper(executor, x, transformer_options) if wrapper else executor(x, transformer_options)
