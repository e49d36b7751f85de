/* The elastic net on a working set of columns, from their Gram matrix G, by an active-set method.
 *
 * With the active columns and their signs s fixed, the slopes solve (G + l2 I) b = a'y - l1 s. They
 * move towards that solution, and a column leaves when its slope reaches 0. Once they are there,
 * the columns whose pull a'(y - a b) exceeds l1 enter. The objective falls at each step. */
#ifndef LM_ACTIVE_H
#define LM_ACTIVE_H

#include "kernels/kernels.h"
#include "ranked.h"

enum { LM_MOST_ENTERING = 32 };

typedef struct {
    lm_arena arena;
    int capacity, most_active; /* the latter is the number of rows, unless there is a ridge */
    double y_length;

    /* Each column of the working set has a slot. The caller fills these. */
    lm_panel gram;
    int *columns;
    double *moments, *lengths; /* a'y and |a| */

    double *slopes, *signs; /* by slot, and 0 unless it is active */
    int *active;            /* their slots, in the order of `root` */
    lm_panel root;          /* of their G + ridge I */
    double ridge;
    double *effects, *target, *scratch;
    lm_ranked *entering;
} lm_working_set;

/* Makes room for so many slots, and keeps what it holds. Start from zeros, and release the arena.
 */
lm_status lm_reserve_slots(lm_working_set *set, int capacity);

/* What rounding can do to the pull of a column of length 1. */
double lm_pull_noise(const lm_working_set *set);

/* Moves the slopes to the optimum. LM_CYCLING if the Gram matrix has too few digits to find it. */
lm_status lm_optimise(lm_working_set *set, double l1, double l2, const lm_exec *exec);

/* Whether the active columns are so nearly dependent that their slopes need refining. */
bool lm_is_delicate(const lm_working_set *set);

/* One step of iterative refinement, given the active columns' pulls, which it destroys. */
void lm_refine(lm_working_set *set, double l1, double l2, double *pulls);

#endif
