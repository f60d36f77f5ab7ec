# Rscript make_mixed.R, in this folder. It needs FactoMineR, poLCA and jsonlite.
save <- function(name, answer) {
  jsonlite::write_json(answer, file.path("expected", paste0(name, ".json")), digits = 15, auto_unbox = TRUE)
}
plain <- function(x) unname(as.matrix(x))

cars <- mtcars[c("mpg", "hp", "wt", "cyl", "gear", "am")]
for (name in c("cyl", "gear", "am")) cars[[name]] <- factor(paste0(name, cars[[name]]))
write.csv(cbind(id = rownames(cars), cars), "data/cars.csv", row.names = FALSE)

for (weighted in c(FALSE, TRUE)) {
  weights <- if (weighted) mtcars$carb else rep(1, nrow(cars))
  suffix <- if (weighted) "_weighted" else ""
  famd <- FactoMineR::FAMD(cars, ncp = 8, row.w = weights, graph = FALSE)
  save(paste0("famd_cars", suffix), list(
    weights = weights, eigenvalues = unname(famd$eig[, 1]), percentages = unname(famd$eig[, 2]),
    rows = plain(famd$ind$coord), contributions = plain(famd$var$contrib), levels = plain(famd$quali.var$coord)))
  mca <- FactoMineR::MCA(cars[4:6], ncp = 5, row.w = weights, graph = FALSE)
  save(paste0("mca_cars", suffix), list(
    weights = weights, eigenvalues = unname(mca$eig[, 1]), percentages = unname(mca$eig[, 2]),
    rows = plain(mca$ind$coord), contributions = plain(mca$var$contrib), levels = plain(mca$var$coord)))
}

# Latent classes of who was on the Titanic, with and without missing answers.
people <- as.data.frame(Titanic)
people <- people[rep(seq_len(nrow(people)), people$Freq), 1:4]
set.seed(1)
holed <- people
for (name in names(holed)) holed[runif(nrow(holed)) < 0.15, name] <- NA
holed <- holed[rowSums(!is.na(holed)) > 0, ]
counted <- function(rows) subset(as.data.frame(table(rows, useNA = "ifany"), responseName = "count"), count > 0)
for (name in c("people", "holed")) {
  rows <- get(name)
  stem <- if (name == "holed") "titanic_holed" else "titanic"
  table <- counted(rows)
  write.csv(cbind(id = seq_len(nrow(table)), table), file.path("data", paste0(stem, ".csv")), row.names = FALSE, na = "")
  save(paste0("polca_", stem), lapply(setNames(1:3, 1:3), function(k) {
    fit <- poLCA::poLCA(cbind(Class, Sex, Age, Survived) ~ 1, rows, k, maxiter = 20000, nrep = 20, na.rm = FALSE, verbose = FALSE, calc.se = FALSE)
    list(loglik = fit$llik, parameters = fit$npar, bic = fit$bic)
  }))
}
