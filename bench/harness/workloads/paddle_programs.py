"""A saved program on Paddle's own predictor."""

from pathlib import Path

from bench.models import Feed

from . import Workload, cores


def predictor(folder: str, feed: Feed) -> Workload:
    from paddle import inference

    config = inference.Config(*(str(Path(folder, f"inference.{x}")) for x in ("json", "pdiparams")))
    config.disable_glog_info()
    config.enable_onednn()
    # Paddle 3.3's oneDNN kernels fail on any resize. Without this pass, only its fused ones run.
    if "_interp" in Path(folder, "inference.json").read_text():
        config.delete_pass("onednn_placement_pass")
    config.set_cpu_math_library_num_threads(cores())
    session = inference.create_predictor(config)

    def step() -> object:
        for name, array in feed.items():
            session.get_input_handle(name).copy_from_cpu(array)
        session.run()
        return session.get_output_handle(session.get_output_names()[0]).copy_to_cpu()

    return Workload(step)
