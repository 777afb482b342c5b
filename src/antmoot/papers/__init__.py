"""The experiments of the Mixture-of-Trees and ACO-ToT papers, and statistical tests of their claims."""
