"""Text from a decoder's folder, as optimum or onnxruntime-genai's builder writes it."""

from graphexec.generation.decoder import Decoder
from graphexec.generation.language_model import Completion, LanguageModel, load
from graphexec.generation.sampling import Sampler

__all__ = ["Completion", "Decoder", "LanguageModel", "Sampler", "load"]
