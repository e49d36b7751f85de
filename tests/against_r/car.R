# Writes tests/saved/car.json: car::linearHypothesis on hypotheses given as text.
# Run from the project's root: Rscript tests/against_r/car.R
library(car)
library(sandwich)
set.seed(18)
n <- 60
d <- data.frame(round(matrix(rnorm(3 * n), n, dimnames = list(NULL, c("a", "b", "c"))), 3))
d$g <- sample(c("p", "q", "r"), n, TRUE)
d$firm <- sample(12, n, TRUE)
d$w <- round(runif(n, 0.3, 3), 2)
d$y <- round(1 + d$a + 0.6 * d$b + (d$g == "q") + rnorm(n) * (1 + abs(d$a)), 3)
d$a[c(3, 17)] <- NA
d$y[40] <- NA

hypotheses <- list(
  "a = b", "a - 2 b = 0.5", c("a = b", "c = 1"), "2*a + 1 = 3*b - 0.5", c("gq = 0", "gr = 0"),
  "gq - gr = a:b", "(Intercept) + 0.5 gq = 1", c("-a + b = 0", "a:b = 0.1", "c = 0")
)
answers <- list()
for (weighted in c(FALSE, TRUE)) {
  kept <- na.omit(d)
  fit <- lm(y ~ a + b + c + g + a:b, kept, weights = if (weighted) w)
  covariances <- list(
    classical = vcov(fit), HC1 = vcovHC(fit, "HC1"), HC3 = vcovHC(fit, "HC3"),
    cluster = vcovCL(fit, kept$firm, type = "HC1")
  )
  for (cov in names(covariances)) for (texts in hypotheses) {
    test <- linearHypothesis(fit, texts, vcov. = covariances[[cov]])
    answers[[length(answers) + 1]] <- list(
      weighted = weighted, cov = cov, texts = I(texts), df = test$Df[2], fvalue = test$F[2],
      pvalue = test$"Pr(>F)"[2], values = I(c(attr(test, "value")))
    )
  }
}
saved <- list(data = as.list(d), answers = answers)
writeLines(jsonlite::toJSON(saved, auto_unbox = TRUE, digits = NA, na = "null"), "tests/saved/car.json")
