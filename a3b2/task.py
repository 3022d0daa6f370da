"""What a model is applied to. Novel classes, transfer targets and a user's own classes are all tasks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from a3b2.errors import UserError
from a3b2.papers import IMAGENET_VARIANTS

PHOTO = "a photo of a {}."


@dataclass(frozen=True)
class Task:
    classnames: tuple[str, ...]
    template: str = PHOTO
    benchmark: str | None = None  # its id; None for other images, or when the user gave the template
    seen: bool = True  # whether the model was trained on these classes
    transferred: bool = field(default=False, kw_only=True)  # whether it was trained on another data set
    # For a variant of another data set, each class's label there. Names would not do: ImageNet has two twice.
    parent_labels: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        check_template(self.template)

    @property
    def is_imagenet(self) -> bool:
        """Or one of its variants, which are tested with ImageNet's prompts."""
        return self.benchmark in ("imagenet", *IMAGENET_VARIANTS)

    def labels_among(self, trained: Sequence[str]) -> list[int | None]:
        """Each class's label among the classes of a training run; None where its name is absent or there twice."""
        by_label = dict(enumerate(trained))
        if tuple(map(by_label.get, self.parent_labels)) == self.classnames:
            return list(self.parent_labels)
        counts = Counter(trained)
        by_name = {name: label for label, name in by_label.items() if counts[name] == 1}
        return [by_name.get(name) for name in self.classnames]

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


def as_prompted(classname: str) -> str:
    """What the text tower reads of a name."""
    return " ".join(classname.replace("_", " ").lower().split())
