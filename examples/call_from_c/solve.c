/* Newton's method on the surrogate that export.py writes: which pendulum takes 2 s when released from 1 radian? */

#include <stdio.h>

#include "period.h"

int main(void)
{
    double x[period_inputs] = {1.5, 1.0}; /* the length and the angle */
    double y[period_outputs], J[period_outputs][period_inputs];

    for (int step = 0; step < 6; step++) {
        period_jacobian(x, y, J[0]);
        x[0] -= (y[0] - 2.0) / J[0][0];
    }
    period(x, y);
    printf("A length of %.4f m gives a period of %.4f s.\n", x[0], y[0]);
    return 0;
}
