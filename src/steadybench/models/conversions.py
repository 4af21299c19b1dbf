"""Where an engine's conversions of a checkpoint are kept, and what their keys hold."""

from __future__ import annotations

from collections.abc import Sequence

from steadybench.files.hashing import digest
from steadybench.measure.environment import software
from steadybench.measure.products import FOLDER
from steadybench.measure.suite import Json, Product
from steadybench.models.needs import conversion_mb
from steadybench.plugin.kinds import Conversion, PlanContext, Source
from steadybench.runner.code import Code


def product_of(
    steps: Sequence[Conversion],
    name: str,
    source: Source,
    content: Json,
    context: PlanContext,
) -> Product | None:
    """That of the last step. `content` is the checkpoint's identity, so a copy or a rename converts nothing."""
    if "code" not in context.shared:
        context.shared["code"] = Code(context.hashes)
    product, key = None, digest(content)
    for step in steps:
        versions = software(step.libraries)["libraries"]
        code = context.shared["code"].hashes(step.function)
        key = digest([key, step.function, step.options, step.tools, versions, code])
        arguments = {"function": step.function, "source": source.to_json(), "options": step.options}
        product = Product(
            f"{name} to {step.name}",
            str(((context.store or context.scratch) / FOLDER / key).absolute()),
            "steadybench.plugin.model:convert",
            arguments | {"base": product and product.folder},
            product,
            conversion_mb(step, source),
        )
    return product
