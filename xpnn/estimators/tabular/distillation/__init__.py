"""From an ensemble, or any fitted estimator, to one small network that answers as it does.

The student learns all of the ensemble's outputs, intervals included, on made-up rows. Each is a training row with some
values from a near or a random other row. A tenth of them also get gaps, new categories and far values. None is stored.

A student trains in stages, first with 2 × 64 units and then, if need be, with 2 × 144. After each stage it is compared
with the ensemble on rows that it did not learn from. It is accepted if it would be expected to raise the error by
little enough: 0.06% after the first stage, 0.3% after the last small one, and 1.5% after the last of all. If no stage
is accepted, `distill="auto"` keeps the ensemble. Under "auto", a table of under 1,000 rows skips the large student,
which would take several times as long as all the members. `oof_prediction_` and the calibration of intervals come from
the ensemble either way, except that a monotonic regressor's are corrected for how its student departs from that.

A monotonic student, or that of a user's estimator, has 2 × 96 units and one stage, and is always accepted.
"""
