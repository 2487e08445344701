"""The runtimes that people deploy on CPUs, given ONNX files exported from the PyTorch networks."""

import os
import sys

import numpy as np
import torch

from dn50_jax.runtime import core_count

# Both runtimes report their use to their makers, unless that is turned off before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

import onnxruntime  # noqa: E402
import openvino  # noqa: E402

OPENVINO_TYPES = {"float32": "f32", "bfloat16": "bf16"}


def exported(network, shape, path):
    """Writes the file unless it exists. Its size is fixed, which lets the runtimes plan ahead."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        example = torch.zeros(shape).permute(0, 3, 1, 2).contiguous()
        torch.onnx.export(network, (example,), path, verbose=False)
    return path


def channels_first(run):
    """Makes a function of NHWC arrays from one of NCHW arrays."""
    return lambda x: run(np.ascontiguousarray(x.transpose(0, 3, 1, 2))).transpose(0, 2, 3, 1)


def in_onnx_runtime(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = core_count()
    # Its threads would otherwise keep the cores busy while the next contender is timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return channels_first(lambda x: session.run(None, {name: x})[0])


def in_openvino(path, precision):
    """Left to itself, OpenVINO picks bfloat16 on a processor that has it."""
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": OPENVINO_TYPES[precision],
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return channels_first(lambda x: request.infer(x, share_inputs=True)[0])
