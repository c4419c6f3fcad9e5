"""`estimators.probabilities` as a graph. Values are (rows, arms, outputs)."""

from ite_nets.serving.graph import Value, join


def sum_to_one(probabilities: Value, axis: int = 2) -> Value:
    probabilities = probabilities.clip(1e-12)
    return probabilities / probabilities.reduce("Sum", axis)


def possible_effects(effects: Value, classes: int) -> Value:
    if classes > 2:
        effects = effects - effects.reduce("Mean", 2)
    if not classes:
        return effects
    return effects / _probability_moved(effects, classes).reduce("Sum", 2).clip(1)


def outcomes_from(control: Value, effects: Value, classes: int) -> Value:
    """`control` has one arm, and need not be a probability yet."""
    if not classes:
        return control + effects
    if classes == 2:
        control = control.clip(0, 1)
    control = join([control, 1 - control], 2) if classes == 2 else sum_to_one(control)
    least = _probability_moved(effects, classes)
    control = least + (1 - least.reduce("Sum", 2)) * sum_to_one(control - least)
    return ((control.take([0], 2) if classes == 2 else control) + effects).clip(0, 1)


def lifted_to_zero(outcomes: Value) -> Value:
    return outcomes - outcomes.reduce("Min", 1).op("Min", 0)


def _probability_moved(effects: Value, classes: int) -> Value:
    return 0 - (join([effects, 0 - effects], 2) if classes == 2 else effects).reduce("Min", 1)
