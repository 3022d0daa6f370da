"""Few-shot adaptation of CLIP: A3B2 and its baselines as Dassl-style trainers."""

from pathlib import Path

__version__ = "0.1.0"

# In a checkout, trainers/, datasets/, configs/ and output_parser/ lie beside this package.
_ROOT = Path(__file__).resolve().parent.parent
if not (_ROOT / "a3b2" / "trainers" / "__init__.py").exists():
    __path__.append(str(_ROOT))
