/* Exact subset search by branch and bound.
 *
 * At a node each term is in, out or free, and a branch settles one free term. Putting them all in
 * bounds the RSS of every subset below. A node is worked on in one of three forms:
 *  - nodes.c keeps an orthogonal decomposition, and copes with anything: factors, interactions,
 *    aliasing, exact fits, more columns than rows. It branches first on the terms that need it.
 *  - kernels/subtree.h keeps the cross products and their inverse, which is far cheaper, once the
 *    free terms are single, well-conditioned columns.
 *  - sparse.c keeps the cross products alone, when a few of many such columns are wanted. It has a
 *    far stronger bound for that, from their least eigenvalue.
 * All only propose subsets. incumbents.c measures each one afresh and ranks them in a total order,
 * so the result does not depend on the order of the visits, nor therefore on the threads.
 *
 * Every RSS here is a share of the total sum of squares. */
#ifndef LM_SEARCH_H
#define LM_SEARCH_H

#include "choice.h"

typedef struct {
    double score;
    int size;
    uint8_t *model;
    double *fit; /* from lm_record_fit */
} lm_entry;

/* The best subsets so far: one list, or one for each size. */
typedef struct {
    const lm_scaled_choice *scaled;
    int keep, lists;
    lm_entry *entries; /* `keep` for each list, best first; unused ones have no finite score */
    double floor;      /* the RSS of all the terms, at which subsets tie */
    atomic_bool lock;
    atomic_int version;
} lm_incumbents;

lm_incumbents lm_incumbents_new(lm_arena *arena, const lm_scaled_choice *scaled, int keep,
                                double floor);

/* Measures a subset, and keeps it if it is among the best. */
void lm_incumbents_offer(lm_incumbents *incumbents, lm_fitter *fitter, const uint8_t *model,
                         int size);

/* The RSS over which a subset cannot be kept: by size, or by rank if there is one list. */
void lm_incumbents_limits(lm_incumbents *incumbents, double *limits);

/* Whether a subset of this size that reaches the floor could be kept, if it has at least this rank
 * and the given states. */
bool lm_incumbents_wins_tie(lm_incumbents *incumbents, const uint8_t *states, int size, int rank);

/* Of numbers of columns, with both ends. */
typedef struct {
    int fewest, most;
} lm_range;

/* One thread's share of the search. */
typedef struct {
    lm_cursor cursor; /* first, so that its callbacks can find the rest */
    struct lm_search *search;
    const lm_exec *exec;
    uint8_t *start; /* the states at the node that the walker was given */
    lm_range sizes; /* and the sizes to search below it */
    /* The turns from this depth on are in a tree for one size. None is given up before
     * `held_until`. */
    int one_size_depth, one_size;
    double held_until;
    double *limits; /* a copy of the incumbents' */
    int version;    /* of that copy */
    lm_fitter fitter;
    uint8_t *model;
    struct lm_levels *levels;
} lm_walker;

typedef struct lm_search {
    lm_scaled_choice scaled;
    lm_incumbents incumbents;
    double deadline;
    double *bounds; /* the least of the finished walkers' */
    /* Nodes given up for idle walkers. */
    atomic_bool lock, expired;
    atomic_int idle, queued, status;
    int active;
    uint8_t *queue;
    lm_range *queued_sizes;
    lm_exec reporter;
    int64_t polls;
} lm_search;

/* Sets a term in or out, together with the terms that this forces. */
void lm_settle(const lm_choice *choice, uint8_t *states, int term, int state);

struct lm_levels *lm_levels_new(lm_arena *arena, const lm_scaled_choice *scaled);
void lm_levels_release(struct lm_levels *levels);

/* Searches below walker->start. */
void lm_walk(lm_walker *walker);

/* The free columns of a node, each a term of its own, after those that are in are projected out. */
typedef struct {
    lm_panel columns;
    const double *response;
    int rows, size;
    lm_range takes;       /* how many of the columns a subset may take */
    const double *limits; /* by that number */
    const int *terms;
    double rss;       /* with none of them */
    double least;     /* a lower bound with any */
    double fragility; /* how far the columns that are in magnify rounding in the others */
} lm_sparse;

/* Searches below the node, or returns false if its columns are too nearly dependent or its fit too
 * nearly exact. The node is then still to search, though subsets may have been offered. */
bool lm_search_sparse(lm_walker *walker, const lm_sparse *node);

#endif
