# Writes tests/saved/checks.json: car's variance inflation factors and lmtest's residual tests.
# Run from the project's root: Rscript tests/against_r/checks.R
suppressMessages({library(car); library(lmtest)})
set.seed(18)
n <- 70
d <- data.frame(a = rnorm(n), g = sample(c("p", "q", "r", "s"), n, TRUE), w = runif(n, 0.2, 3))
d$b <- d$a + rnorm(n) + (d$g == "q")
d$y <- 2 + d$a - d$b + 0.2 * d$a^2 + as.numeric(arima.sim(list(ar = 0.3), n)) * exp(d$b / 4)
for (name in c("a", "b", "w", "y")) d[[name]] <- round(d[[name]], 3)
d$a[c(1, 30)] <- NA
d$y[31] <- NA
d$w[c(9, 70)] <- 0

listed <- function(x) paste0("[", paste(x, collapse = ", "), "]")
numbers <- function(x) listed(ifelse(is.na(x), "null", sprintf("%.14g", x)))
parts <- function(test) numbers(c(test$statistic, c(test$parameter, NA)[1], test$p.value))

answer <- function(formula, weighted) {
  e <- na.omit(d)
  if (weighted) e <- e[e$w > 0, ] else e$w <- 1
  fit <- lm(as.formula(formula), e, weights = w)
  X <- model.matrix(fit)
  # lmtest's tests of the model whose rows are multiplied by the roots of their weights.
  plain <- lm(I(sqrt(e$w) * e$y) ~ 0 + I(sqrt(e$w) * X))
  slopes <- X[, colnames(X) != "(Intercept)"]
  e$f <- fitted(fit)
  wider <- anova(fit, lm(update(as.formula(formula), ~ . + I(f^2) + I(f^3)), e, weights = w))
  reset <- list(statistic = wider$F[2], parameter = wider$Df[2], p.value = wider$"Pr(>F)"[2])
  if (!weighted) reset <- resettest(as.formula(formula), data = e)
  inflation <- as.matrix(suppressWarnings(suppressMessages(vif(fit))))[, 1]
  sprintf(
    paste('{"formula": "%s", "weighted": %s, "vif": {%s}, "durbin_watson": %s,',
          '"breusch_pagan": %s, "breusch_godfrey": %s, "breusch_godfrey 3": %s, "reset": %s}'),
    formula, tolower(weighted),
    paste(sprintf('"%s": %.14g', names(inflation), inflation), collapse = ", "),
    parts(dwtest(plain, exact = FALSE)), parts(bptest(plain, ~ slopes)), parts(bgtest(plain)),
    parts(bgtest(plain, 3)), parts(reset)
  )
}
fits <- c()
for (formula in c("y ~ a + b", "y ~ a + b + g", "y ~ b + a * g", "y ~ 0 + a + b")) {
  for (weighted in c(FALSE, TRUE)) fits <- c(fits, answer(formula, weighted))
}
columns <- sapply(d, function(x) if (is.character(x)) listed(sprintf('"%s"', x)) else numbers(x))
cat('{"data": {\n', paste0('"', names(d), '": ', columns, collapse = ",\n"), '\n}, "fits": [\n',
    paste(fits, collapse = ",\n"), "\n]}\n", sep = "", file = "tests/saved/checks.json")
