/* What the two ways of summing scores share: sandwich.c for cells, and shared_meats.c. */
#ifndef LM_SANDWICH_H
#define LM_SANDWICH_H

#include "cells.h"
#include "mapped.h"

/* The block in hand has the cell's rows from `first`, under a map for scores. Divides each row's
 * entry of `residuals` as its leverage and its repeats require, and returns how many are extreme.
 * `leverages` is scratch. */
int lm_adjust_residuals(const lm_sandwich *kind, const lm_cell *cell, const lm_mapped *mapped,
                        int64_t first, double *residuals, double *leverages);

#endif
