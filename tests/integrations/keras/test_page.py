from manual import ROOT, run_page


def test_the_manual_runs(manual_folder, linrank_command):
    run_page(ROOT / "docs" / "tensorflow.md", manual_folder, linrank_command)
    assert linrank_command(
        "rank", "shop-ffm.linrank", "--user", "u7", "--context", "device=phone"
    ).out
