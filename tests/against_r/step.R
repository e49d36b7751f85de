# Writes tests/saved/step.json: the moves that R's step() makes from given models.
# Run from the project's root: Rscript tests/against_r/step.R
set.seed(4)
n <- 60
common <- rnorm(n)
d <- data.frame(round(matrix(rnorm(5 * n), n, dimnames = list(NULL, letters[1:5])) + common, 3))
d$g <- sample(c("p", "q", "r"), n, TRUE)
d$y <- round(d$a - 0.6 * d$c + 0.3 * d$e + d$a * (d$g == "q") + rnorm(n), 3)
upper <- y ~ a + b + c + d + e + g + a:g + b:d

listed <- function(x) paste0("[", paste(x, collapse = ", "), "]")
quoted <- function(x) listed(sprintf('"%s"', x))
walks <- c()
for (start in list(c("b", "d", "b:d"), c("e", "g"), attr(terms(upper), "term.labels"))) {
  for (direction in c("both", "forward", "backward")) for (force in list(c(), "d")) {
    for (rule in c("aic", "bic")) {
      scope <- list(lower = reformulate(c("1", force)), upper = upper)
      first <- lm(reformulate(union(start, force), "y"), d)
      k <- if (rule == "aic") 2 else log(n)
      rss <- step(first, scope, direction = direction, k = k, trace = 0)$anova$"Resid. Dev"
      walks <- c(walks, sprintf(
        '{"start": %s, "direction": "%s", "force": %s, "rule": "%s", "rss": %s}',
        quoted(start), direction, quoted(force), rule, listed(sprintf("%.12g", rss))
      ))
    }
  }
}
columns <- sapply(d, function(x) if (is.character(x)) quoted(x) else listed(x))
cat('{"data": {\n', paste0('"', names(d), '": ', columns, collapse = ",\n"), '\n}, "walks": [\n',
    paste(walks, collapse = ",\n"), "\n]}\n", sep = "", file = "tests/saved/step.json")
