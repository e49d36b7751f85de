# Rscript answers.R data.csv formulas.txt
# Prints a line for each formula: a verdict and, if that is "ok", the rank and the fitted values,
# with NaN in the rows that lm left out. generate.py explains the other verdicts.
library(splines)
paths <- commandArgs(trailingOnly = TRUE)
data <- read.csv(paths[1], na.strings = "", stringsAsFactors = TRUE)

center <- function(x) scale(x, scale = FALSE)
unlearned <- list2env(sapply(c("poly", "scale", "center", "bs"), \(name) \(x, ...) x))
rows_of <- function(formula) {
  environment(formula) <- unlearned
  as.integer(rownames(model.frame(formula, data)))
}

every_dummy <- function(fit) {
  frame <- model.frame(fit)
  factors <- Filter(\(x) is.factor(x) || is.logical(x), frame)
  dummies <- lapply(factors, \(x) diag(if (is.logical(x)) 2 else nlevels(x)))
  for (name in names(dummies)) {
    frame[[name]] <- structure(
      if (is.logical(frame[[name]])) factor(frame[[name]], c(FALSE, TRUE)) else frame[[name]],
      contrasts = dummies[[name]]
    )
  }
  model.matrix(terms(fit), frame)
}

answer <- function(text) {
  formula <- as.formula(text)
  rows <- rows_of(formula)
  fit <- lm(formula, data[rows, ])
  stopifnot(nobs(fit) == length(rows))
  x <- model.matrix(fit)
  if (fit$rank == 0 || ncol(x) > length(rows) - 10) return("size")
  spread <- svd(sweep(x, 2, pmax(sqrt(colSums(x^2)), 1e-8), "/"))$d
  if (sum(spread > 1e-5) != fit$rank || sum(spread > 1e-12) != fit$rank) return("rank")
  if (!identical(rows, rows_of(formula(terms(formula, data = data, simplify = TRUE))))) {
    return("removed")
  }
  if (qr(every_dummy(fit))$rank != fit$rank) return("margins")
  fitted <- replace(rep(NaN, nrow(data)), rows, fitted(fit))
  c("ok", fit$rank, sprintf("%.17g", fitted))
}

for (text in readLines(paths[2])) cat(answer(text), "\n")
