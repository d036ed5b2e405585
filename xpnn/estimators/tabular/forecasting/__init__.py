"""Training for rows that come later than the training rows.

The rows are cut at 55%, 70% and 85% of their order in time. Three members of each recipe learn from the rows before one
cut, and predict those up to the next. Their errors decide stopping, blending, calibration and intervals. The recipe's
other members learn from all rows for as many epochs, and only they become part of the model. Each recipe keeps its
usual length, since the first two do not set the pace here. The mean targets among a row's features come from earlier
periods alone.

No use of time (`uses`) wins on all tables. So a small network first tries each on the three cuts, and the recipes are
dealt the better ones (`scouting`). Where the Poisson loss is allowed and forecasts better, all members use it.

Rows of one period err together, so three cuts cannot tell small differences. Half of the blend is therefore chosen by
the held-out errors, and half is spread over all recipes that do nearly as well as the best. A student of the ensemble
is also taught on made-up rows with later dates (`later`).
"""
