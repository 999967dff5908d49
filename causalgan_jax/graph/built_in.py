"""The graphs that have a name, each as a dict of parents."""

_CELEBA: dict[str, list[str]] = {
    "Young": [],
    "Male": [],
    "Eyeglasses": ["Young"],
    "Bald": ["Male", "Young"],
    "Mustache": ["Male", "Young"],
    "Smiling": ["Male", "Young"],
    "Wearing_Lipstick": ["Male", "Young"],
    "Mouth_Slightly_Open": ["Young", "Smiling"],
    "Narrow_Eyes": ["Male", "Young", "Smiling"],
}

BUILT_IN: dict[str, dict[str, list[str]]] = {
    "celeba": _CELEBA,
    "celeba_complete": {name: list(_CELEBA)[:place] for place, name in enumerate(_CELEBA)},
    "celeba_reversed": {name: list(_CELEBA)[place + 1 :] for place, name in enumerate(_CELEBA)},
    "demo": {
        "Male": [],
        "Young": [],
        "Eyeglasses": ["Young"],
        "Mustache": ["Male"],
        "Smiling": ["Male"],
        "Wearing_Lipstick": ["Male"],
    },
}
