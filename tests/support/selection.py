"""Leaving collected tests out, so that pytest's summary still counts them."""


def deselect(config, items, is_unwanted):
    config.hook.pytest_deselected(items=[item for item in items if is_unwanted(item)])
    items[:] = [item for item in items if not is_unwanted(item)]
