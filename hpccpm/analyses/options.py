"""The settings that several analyses share, each declared once."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

MAX_RESAMPLES = 10**7
MAX_CANDIDATES = 50


def _as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _not_yes_or_no(value: Any) -> Any:
    if any(isinstance(each, bool) for each in _as_list(value)):
        raise ValueError("it should be a number")
    return value


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("it lists something twice")
    return values


def _fold_scheme(value: Any) -> Any:
    is_count = isinstance(value, int) and value >= 2
    if is_count or isinstance(value, str) or hasattr(value, "split"):
        return value
    raise ValueError('it should be 2 or more folds, "loo", a column name or a scikit-learn splitter')


Number = BeforeValidator(_not_yes_or_no)
Listed = BeforeValidator(_as_list)
Distinct = AfterValidator(_distinct)
Columns = Annotated[Sequence[str], Listed, Distinct]
Resamples = Annotated[int, Field(ge=0, le=MAX_RESAMPLES), Number]

Target = Annotated[str, Field(description="The phenotype to predict.")]
Folding = Annotated[
    Any,
    AfterValidator(_fold_scheme),
    Field(
        description='A number of folds, `"loo"`, a column (leave one value out) or a scikit-learn splitter.'
    ),
]
Repeats = Annotated[
    int, Number, Field(ge=1, le=1000, description="Times that a number of folds is drawn afresh.")
]
Permutations = Annotated[Resamples, Field(description="Permutations in the null distribution.")]
Bootstraps = Annotated[
    Resamples, Field(description="Resamples of subjects or families for the 95% intervals.")
]
Seed = Annotated[int, Number, Field(ge=0, lt=2**32, description="Fixes the folds and every resample.")]
Covariates = Annotated[Columns, Field(description="Phenotypes to control for. Text columns are categories.")]
Categorical = Annotated[Columns, Field(description="Covariates whose numbers are codes for categories.")]
Where = Annotated[
    dict[str, Any] | None,
    Field(
        description="Rows to keep, by column: a value, a list of values, or any of `min`, `max` and `not`."
    ),
]
OutlierSD = Annotated[
    Annotated[float, Field(gt=0)] | None,
    Number,
    Field(description="Leave out observations whose target is further than this many SDs from the mean."),
]
Transform = Annotated[
    Literal["reciprocal", "log", "box-cox", "rank"] | None,
    Field(description="Applied to the target. `box-cox` and `rank` are fitted on each training fold."),
]
Parents = Annotated[
    Columns, Field(description="Columns of parents' IDs. Whoever shares a parent is a family.")
]
Zygosity = Annotated[Columns, Field(description="Columns of twin status, the most trusted first.")]
TaskBlock = Annotated[
    Columns, Field(description="Columns that mark blocks of trials. A subject's blocks are permuted whole.")
]
AllowCircular = Annotated[
    bool, Field(description="Allow a network that was selected on these same subjects.")
]
SeparateIds = Annotated[
    bool, Field(description="The network's cohort reuses these subject IDs for other people.")
]
Control = Annotated[
    Sequence[Literal["selection", "scoring", "edges"]],
    Listed,
    Field(
        min_length=1, description="Where covariates are controlled. `edges` regresses them out within folds."
    ),
]
Share = Annotated[float, Field(gt=0, le=1)]
Thresholds = Annotated[
    Sequence[Share],
    Listed,
    Number,
    Distinct,
    Field(min_length=1, max_length=MAX_CANDIDATES),
    Field(description="For selecting edges. Nested cross-validation chooses among several."),
]
Penalties = Annotated[
    Sequence[Annotated[float, Field(gt=0)]],
    Listed,
    Number,
    Distinct,
    Field(max_length=MAX_CANDIDATES),
    Field(
        description="Fit a ridge regression on the selected edges, with this penalty or the best of these."
    ),
]
