"""A saved program on Paddle's own predictor."""

from pathlib import Path

from bench.models import Feed

from . import Workload, cores


def predictor(folder: str, feed: Feed) -> Workload:
    from paddle import inference, set_flags

    # Paddle 3.3 fails on an attribute of this kernel, and then has to use its own.
    set_flags({"FLAGS_pir_onednn_kernel_blacklist": "nearest_interp"})
    config = inference.Config(*(str(Path(folder, f"inference.{x}")) for x in ("json", "pdiparams")))
    config.disable_glog_info()
    config.enable_onednn()
    config.set_cpu_math_library_num_threads(cores())
    session = inference.create_predictor(config)

    def step() -> object:
        for name, array in feed.items():
            session.get_input_handle(name).copy_from_cpu(array)
        session.run()
        return session.get_output_handle(session.get_output_names()[0]).copy_to_cpu()

    return Workload(step)
