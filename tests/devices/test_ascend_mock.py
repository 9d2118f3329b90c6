"""The mock of CANN fails a caller that breaks the rules. Each runs in a process of its own."""

import subprocess
import sys

import pytest

from tests.support import cann

pytestmark = [
    pytest.mark.needs_device("ascend"),
    pytest.mark.skipif(not cann.is_mock(), reason="this needs the mock"),
]

START = """
from ctypes import byref, c_float, c_int64, c_size_t, c_uint64, c_void_p
from tests.support import cann
runtime, base, math = map(cann.library, ["acl_rt", "nnopbase", "opapi_math"])
stream, memory, executor, room = c_void_p(), c_void_p(), c_void_p(), c_uint64()
runtime.aclInit(None)
runtime.aclrtSetDevice(0)
runtime.aclrtCreateStream(byref(stream))
runtime.aclrtMalloc(byref(memory), c_size_t(256), 0)
def tensor(start, stride=1):
    two, one = byref(c_int64(2)), c_uint64(1)
    create = cann.function("aclCreateTensor", c_void_p, "nnopbase")
    address = c_void_p(memory.value + start)
    return c_void_p(create(two, one, 0, byref(c_int64(stride)), c_int64(0), 2, two, one, address))
def launch():
    return math.aclnnAbs(None, room, executor, stream)
def wait():
    runtime.aclrtSynchronizeStream(stream)
def read():
    result = c_float()
    runtime.aclrtMemcpy(byref(result), c_size_t(4), c_void_p(memory.value + 64), c_size_t(4), 2)
    return result.value
runtime.aclrtMemcpy(memory, c_size_t(256), byref(c_float(-3)), c_size_t(4), 1)
x, y = tensor(0), tensor(64)
math.aclnnAbsGetWorkspaceSize(x, y, byref(room), byref(executor))
launch()
base.aclDestroyTensor(x)
base.aclDestroyTensor(y)
"""
LIST = """
z = tensor(0)
create = cann.function("aclCreateTensorList", c_void_p, "nnopbase")
base.aclDestroyTensorList(c_void_p(create(byref(z), c_uint64(1))))
base.aclDestroyTensor(z)
"""
FAULTS = {
    "tensor(16)": "address is not a multiple of 32",
    "tensor(32, stride=-1)": "a stride or an offset is negative",
    "launch()": "an executor is used twice",
    "base.aclDestroyTensor(x)": "a handle is freed twice",
    LIST: "a handle is freed twice",
    "tensor(0)": "1 handles were leaked",
    "read()": "a result is read before synchronisation",
    "runtime.aclrtFree(memory)": "memory in use is freed",
    "wait(); runtime.aclrtFree(memory); runtime.aclrtFree(memory)": "memory is freed twice",
}


def run(ending):
    return subprocess.run([sys.executable, "-c", START + ending], capture_output=True, text=True)


def test_a_correct_caller_passes():
    done = run("wait(); print(read())")
    assert (done.returncode, done.stdout, done.stderr) == (0, "3.0\n", "")


@pytest.mark.parametrize(("fault", "rule"), FAULTS.items(), ids=FAULTS.values())
def test_a_fault_fails_the_process(fault, rule):
    done = run(fault)
    assert done.returncode == 70
    assert rule in done.stderr
