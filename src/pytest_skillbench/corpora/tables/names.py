from pytest_skillbench.corpora.lookup import listed_names as listed_names
