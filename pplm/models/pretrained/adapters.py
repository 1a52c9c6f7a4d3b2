"""LoRA adapters, as peft saves them. One is merged into the model's weights, so that it costs nothing at each token."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

from pplm.errors import PplmError, WorkerFault
from pplm.models.memory import is_out_of_memory
from pplm.models.pretrained.folders import checked_revision, folder_of

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"


class Adapter(NamedTuple):
    name: str
    revision: str | None = None


def merged(model: Any, adapter: Adapter) -> tuple[Any, str]:
    """The model with the adapter in its weights, and the adapter's revision."""
    from peft import PeftConfig, PeftModel  # it takes a second, and few jobs need it

    try:
        for name in (CONFIG_FILE, WEIGHTS_FILE) if Path(adapter.name).is_dir() else ():
            if not Path(adapter.name, name).is_file():
                raise ValueError(f"the folder has no {name}")
        revision = checked_revision(adapter.name, CONFIG_FILE, adapter.revision, "adapter_revision")
        folder = folder_of(adapter.name, WEIGHTS_FILE, revision)
        config: Any = PeftConfig.from_pretrained(str(folder))
        if config.peft_type != "LORA":
            raise ValueError(f"its peft_type is {config.peft_type.value}, not LORA")
        config.inference_mode = True
        with warnings.catch_warnings(action="ignore"):  # what matters among them is checked here
            tuned = PeftModel(model, config)
            loaded = tuned.load_adapter(str(folder), "default", torch_device="cpu")
            if strays := [*loaded.missing_keys, *loaded.unexpected_keys]:
                raise ValueError(f"{len(strays):,} weights have no counterpart, such as {strays[0]}")
            return tuned.merge_and_unload(safe_merge=True), revision
    except PplmError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise WorkerFault(
            f"Could not put the adapter {adapter.name} on {model.name_or_path}. Check that it is a LoRA adapter, "
            f"and set model to the one that it was trained on. The cause: {' '.join(str(error).split())[:300]}",
            "model_unavailable",
        ) from error
