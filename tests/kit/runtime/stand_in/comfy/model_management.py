import itertools

import torch

in_training = False


class InterruptProcessingException(BaseException):
    pass


class Stream:
    @torch.inference_mode()
    def __init__(self):
        self.staging = torch.empty(2**16)

    def wait_stream(self, other):
        pass


_streams = itertools.cycle([Stream(), Stream()])


def get_offload_stream(device):
    return next(_streams)


def current_stream(device):
    return None


def sync_stream(device, stream):
    pass


def device_supports_non_blocking(device):
    return True


def throw_exception_if_processing_interrupted():
    pass


def get_torch_device():
    return torch.device("cpu")


def loaded_models(only_currently_used=False):
    return []


def discard_cuda_async_error():
    pass


def soft_empty_cache():
    pass
