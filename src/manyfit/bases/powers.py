"""Lines and polynomials."""

from dataclasses import field

from manyfit.bases.basis import Basis, Column, Scope, pytree, whole_number

MAX_DEGREE = 50  # The powers are already dependent, to within rounding, at lower degrees.


@pytree
class Powers(Basis):
    degree: int = field(metadata={"static": True})
    on: str | None = field(metadata={"static": True})

    def columns(self, scope: Scope) -> tuple[Column, ...]:
        if self.degree == 0 and self.on is None:
            return ()
        x = scope.predictor(self.on)
        return tuple(x if k == 1 else Column(f"{x.operand}^{k}", x.sources * k) for k in range(1, self.degree + 1))


def linear(*, on: str | None = None) -> Basis:
    """The predictor itself."""
    return Powers(1, on)


def poly(degree: int, *, on: str | None = None) -> Basis:
    """x, x², … up to `degree`. Coefficients are those of the raw powers; `poly(0)` fits the mean."""
    return Powers(whole_number(degree, "degree", 0, MAX_DEGREE), on)
