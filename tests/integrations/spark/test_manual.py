from manual import ROOT, run_page


def test_the_page_on_spark_runs(spark, data, linrank_command, capsys):
    run_page(ROOT / "docs" / "spark.md", data / "movielens-small", linrank_command)
    assert "|userId|rank|movieId|" in capsys.readouterr().out
