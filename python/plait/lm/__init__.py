"""Language models from GGUF files and Hugging Face folders.

Token numbers need nothing more. Text and downloads need the extra: pip install 'plait[lm]'.
"""

from .._core._lm import Step as Step, Text as Text
from ._model import Model as Model, load as load, register_architecture as register_architecture
from ._tokenizer import Tokenizer as Tokenizer, load_tokenizer as load_tokenizer
