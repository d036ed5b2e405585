"""Models as files and pickles: the file, the JSON in it, and the migration of what earlier releases wrote.

The file format
---------------
A file is plain safetensors, so other tools can read the weights. Networks are written in version 1 of the format,
and checkpoints in version 2. Estimators, and any file with a document of over 32 MB, are written in version 3. Later
releases keep reading the earlier versions: `tests/files/` holds files, checkpoints and pickles of each release, with
what they must predict and go on to learn.

A network's file has these tensors:

`0.W`, `0.b`, `2.1.gamma` and so on
    The matrices of `Network.weights`.
`inputs.center`, `inputs.spread`, `targets.center`, `targets.spread`
    One row each, if that side is standardized.
`__document__`
    The bytes of a document of over 32 MB, since safetensors limits its header. The metadata's `document` is then
    empty.

Every file has this metadata:

`format`
    `xpnn`.
`version`
    `1`, `2` or `3`.
`kind`
    `network`, `estimator` or `checkpoint`.
`document`
    JSON. A network's has the keys below. An estimator's has its class under `estimator`, its `attributes`, and the
    `contents` of its model.
`sha256`
    The SHA-256 of `json.dumps([version, kind, document, [[name, dtype, shape], ...]])` followed by the tensors' bytes.
    In both places the tensors are in order of name.

A network's document has these keys:

`layers`
    A list, with each layer as `{"class": "xpnn.Dense", "settings": {...}}`. The module `codec` defines how the
    settings are written.
`dtype`
    `"float32"` or `"float64"`.
`seed`
    A whole number, or `null`.
`columns`
    Optional. The names of the columns that it was trained on, as in `{"X": ["age", "income"], "y": ["price"]}`.
`probe`
    For a composed network: eight examples `X`, and their `output` in float64.
`weights`
    Optional. The names of the weights in their order. Without it, the weights of a user's own layers are sorted by
    name.

Pickles
-------
A pickle holds a versioned JSON document and NumPy arrays, and none of xpnn's internal classes, so later releases open
it. xpnn's own layers, losses, optimizers, schedules and initializers are part of the document. A user's own classes
and functions are pickled as the objects that they are. Pickles of xpnn 0.1.0 have no such document, and `migration`
opens them.
"""
