//! Crawling directories.

use crate::{Sandbox, expect};

#[test]
fn no_link_leads_out_of_the_directories_that_were_given() {
    let script = r#"
        mkdir -p docs/.private elsewhere
        echo secret | tee elsewhere/{a,b}.txt docs/.private/c.txt >/dev/null
        echo plain >docs/real.txt; echo secret >docs/turned.txt
        ln -s real.txt docs/alias.txt; ln -s ../elsewhere/a.txt docs/out.txt; ln -s ../elsewhere docs/door
        ln -s .private/c.txt docs/in.txt; ln -s . docs/circle; mkfifo docs/pipe.txt
        echo '<a href=door/b.txt>x</a><a href=../elsewhere/b.txt>x</a><iframe src=.private/c.txt></iframe>' >docs/start.html
        search crawl docs --index $INDEX >/dev/null
        found secret
        ln -sf ../elsewhere/a.txt docs/turned.txt
        search crawl docs --index $INDEX >/dev/null
        found secret; found plain; found alias
    "#;
    expect(&Sandbox::new(), "web", script, "secret: turned.txt\nsecret:\nplain: real.txt\nalias: real.txt");
}

#[test]
fn the_words_of_a_path_find_a_file() {
    let script = r#"
        mkdir -p above/docs/Client-Letters
        echo figures >above/docs/tax_return_2023.txt; echo hello >above/docs/Client-Letters/NewOffer2.md
        search crawl above/docs --index $INDEX >/dev/null
        for query in 'tax return' tax_return '2023 figures' 'client offer' client-letters newoffer above; do found "$query"; done
    "#;
    let output = "
        tax return: tax_return_2023.txt
        tax_return: tax_return_2023.txt
        2023 figures: tax_return_2023.txt
        client offer: NewOffer2.md
        client-letters: NewOffer2.md
        newoffer: NewOffer2.md
        above:
    ";
    expect(&Sandbox::new(), "web", script, output);
}
