"""Estimators for raw tables: read the columns, encode them, train an ensemble of networks, blend it, and distil it.

A fitted model is a schema, which reads the columns (`reading`), and one float64 `Network`. Its layers are the
encodings, and then the student (`distillation`), or else the members side by side and a dense layer that blends them.
With `time`, the members are trained by `forecasting`.

Encodings (`preprocessing`, `target_encoding`, `generated`)
-----------------------------------------------------------
- A number becomes its distance from the median, bent smoothly into (−3, 3) so that no outlier dominates, or else the
  normal score of its quantile. A column with a long tail is also given unbent, so that large values keep their size.
- Numbers that repeat, such as prices, also get a curve through the mean target of each value, if those means hold up
  out of fold. Between two values it is a straight line.
- Up to 46 categories get an indicator each. A new category counts as a rare one or, where under 20 rows were rare, as
  the average.
- More categories get indicators for the 16 most common, how common each is, its mean target if those hold up, and in
  most recipes a learned vector. Only the first 128 such columns get vectors.
- A cross of two or three categories gives the mean target of each combination, and how common it is.
- A ratio or difference of two numbers, in the table's own units, gives the normal score of its quantile.

Up to 24 crosses, and as many ratios and differences, are generated. A candidate is kept only if, out of fold, it
explains more than the single columns do. A training row's mean target never includes its own.

Members (`portfolio`, `recipes`, `pacing`)
------------------------------------------
The members follow a portfolio of recipes, five members to each. Beyond 50 members a recipe gets up to ten, and beyond
100 further recipes join in. The recipes are in an order in which the first few always make a good blend. The default of
40 members uses these eight:

=============  =============================  =============  =========  ======  ========================================
Recipe         Each number becomes            Hidden layers  Optimizer  Epochs  Also
=============  =============================  =============  =========  ======  ========================================
stepped        32 bins of its quantile        2 × 96 ReLU    Muon       24      35% of the inputs dropped
smooth         3 slow waves                   3 × 96 Mish    Muon       32      Smoothed labels
shallow waves  8 quick waves of its quantile  128 SiLU       AdamW      24      Smoothed labels
deep bins      16 bins                        3 × 128 SiLU   Muon       20
sparse         4 slow waves of its quantile   2 × 64 ReLU    Muon       24      Strong decay, which switches inputs off
noisy          Itself                         3 × 128 SiLU   AdamW      64      Noise on the inputs, smoothed labels
wide bins      16 bins                        3 × 128 SiLU   AdamW      32
waves          8 waves of its quantile        2 × 96 GELU    Muon       28      20% of the inputs dropped
=============  =============================  =============  =========  ======  ========================================

Bins are `PiecewiseLinear`, waves are `Periodic`, and a learned `Scale` for each input follows them. A small table gets
more epochs. A large one gets wider layers, larger batches, fewer epochs, and less dropout and noise on its inputs.

The first two recipes set the pace. If their held-out errors soon rise, the others train for as little as 40% of their
steps. If the errors fall to the end, as on a table with little noise, the later recipes with waves get more and quicker
waves, wider layers and more steps.

From 16 members on, a linear model for each fold comes on top, as the recipe "linear". Its ridge penalty falls from
round to round, so the held-out rows choose it. It matters most where the columns outnumber the rows.

Stopping and blending (`sample`, `bagging`, `blending`)
-------------------------------------------------------
Each member holds out a fifth of the rows, or down to a twentieth of a large table, and less beyond 80,000 rows. All
recipes use the same folds. Training has 16 rounds under a cosine schedule. After each, a running average of every
member's weights predicts its held-out rows. A recipe stops after six rounds without a better metric, unless that is
improving again.

A recipe's best and last rounds are candidates for the blend. Their shares depart from even ones as far as the
likelihood of the held-out rows warrants, or are chosen greedily if the user names a `metric`. The blend is then
calibrated. With 40 members it keeps at most six candidates, and the members of the others are dropped from the model.

The scaling of numbers and the learned scale per input follow RealMLP (Holzmüller, Grinsztajn and Steinwart, 2024), the
bins TabM (Gorishniy, Kotelnikov and Babenko, 2025), and the greedy blend Caruana and others (2004).
"""

from xpnn import optional

optional.require("A tabular estimator", "narwhals", "pandas")
