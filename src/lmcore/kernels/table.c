/* Compiled once for each instruction set, with LM_TABLE and LM_NAME naming the result. The
 * headers are parts of this file, and later ones use the helpers of earlier ones. */
#include "chosen.h"
#include "columns.h"
#include "gemm.h"
#include "levels.h"
#include "members.h"
#include "pack.h"
#include "plain.h"
#include "products.h"
#include "shared.h"
#include "singular.h"
#include "slabs.h"
#include "slices.h"
#include "tails.h"
#include "weigh.h"

#include "cases.h"
#include "covariances.h"
#include "entrance.h"
#include "folds.h"
#include "householder.h"
#include "scores.h"
#include "subtree.h"

const lm_kernels LM_TABLE = {
    .name = LM_NAME,
    .lanes = LANES,
    .cached_doubles = 32768,
    .narrow_columns = 256,
    .narrow_rows = 128,
    .wide_rows = SMALL_CACHES ? 128 : 256,
    .lane_columns = 48,
    .pack = pack,
    .mark_gaps = mark_gaps,
    .all_finite = all_finite,
    .root_weights = root_weights,
    .scale_rows = scale_rows,
    .inflate = inflate,
    .residuals = residuals,
    .influence = influence,
    .row_squares = row_squares,
    .centre = centre,
    .cross = cross,
    .multiply = multiply,
    .substitute = substitute,
    .cross_chosen = cross_chosen,
    .gemm = gemm,
    .dot = dot,
    .add_scaled = add_scaled,
    .add_exactly = add_exactly,
    .add_centred = add_centred,
    .add_centred_rows = add_centred_rows,
    .rotate = rotate,
    .rotate_down = rotate_down,
    .there_and_back = there_and_back,
    .scaled_norm = scaled_norm,
    .reflect_twice = reflect_twice,
    .pole_sums = pole_sums,
    .root_ratios = root_ratios,
    .divide_by_gaps = divide_by_gaps,
    .make_reflection = make_reflection,
    .reflect = reflect,
    .update_qr = update_qr,
    .fill_lanes = fill_lanes,
    .rescale_lanes = rescale_lanes,
    .add_runs = add_runs,
    .count_runs = count_runs,
    .merge_lanes = merge_lanes,
    .score_nested = score_nested,
    .list_levels = list_levels,
    .turn_block = turn_block,
    .add_to_levels = add_to_levels,
    .subtract_levels = subtract_levels,
    .sweep_links = sweep_links,
    .store_lanes = store_lanes,
    .solve_plain = solve_plain,
    .tails = tails,
    .solve_shared = solve_shared,
    .rough_means = rough_means,
    .deviate = deviate,
    .residual_lanes = residual_lanes,
    .add_scores = add_scores,
    .add_moving_sums = add_moving_sums,
    .count_weights = count_weights,
    .pair_products = pair_products,
    .add_products = add_products,
    .add_sparse_products = add_sparse_products,
    .unfold_pairs = unfold_pairs,
    .factor_lanes = factor_lanes,
    .substitute_lanes = substitute_lanes,
    .spread_lanes = spread_lanes,
    .covary_lanes = covary_lanes,
    .weigh_present = weigh_present,
    .rescale = rescale,
    .round_column = round_column,
    .cross_slices = cross_slices,
    .lengths_in_rows = lengths_in_rows,
    .sift = sift,
    .search = search,
    .enter = enter,
};
