"""What a model is applied to. Novel classes, transfer targets and a user's own classes are all tasks."""

from collections.abc import Mapping
from dataclasses import dataclass

from a3b2.errors import UserError

PHOTO = "a photo of a {}."


@dataclass(frozen=True)
class Task:
    classnames: tuple[str, ...]
    template: str = PHOTO
    benchmark: str | None = None  # its id; None for other images, or when the user gave the template
    seen: bool = True  # whether the model was trained on these classes

    def __post_init__(self) -> None:
        check_template(self.template)

    def prompts(self, template: str | None = None) -> list[str]:
        return [(template or self.template).replace("{}", name.replace("_", " ")) for name in self.classnames]

    def template_for(self, default: str | None = None, special: Mapping[str, str] | None = None) -> str:
        """A method's own template for the benchmarks, with `special` ones by id. Elsewhere, the task's."""
        if self.benchmark is None:
            return self.template
        return (special or {}).get(self.benchmark) or default or self.template


def check_template(template: str) -> None:
    if template.count("{}") != 1:
        raise UserError(f"The template '{template}' must hold one {{}}, where the class name goes.")
