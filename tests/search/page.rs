//! The results page, in a browser.

use crate::{Sandbox, expect};

#[test]
fn crawled_text_and_queries_stay_text() {
    let script = r#"
        page start.html '<title>&lt;script>document.write(1)&lt;/script></title>A &lt;img src=x> fox'
        search crawl $SITE/start.html --index $INDEX >/dev/null
        serve api
        python3 -B $TESTS/browser.py <<END
            open $(cat api)/?q=fox+%22%3E%3Cimg+src%3Dx%3E%22
            show document.querySelector('li a').innerText
            show document.querySelector('mark:last-child').innerText
            show document.querySelectorAll('img, body script').length
END
        curl -s -o /dev/null -w '%{http_code}\n' "$(cat api)/api/search?q=fox&limit=many"
    "#;
    expect(&Sandbox::new(), "web", script, "<script>document.write(1)</script>\nfox\n0\n400");
}

#[test]
fn a_file_opens_at_a_click_and_runs_nothing_and_back_shows_the_query_of_the_results() {
    let script = r#"
        mkdir 'my docs'
        printf 'Run a full vacuum at the caf\xe9 tonight' >'my docs/plan #1.txt'
        echo '<title>Care</title><p>To vacuum</p><script>document.title = "ran"</script>' >'my docs/care.html'
        search crawl 'my docs' --index $INDEX >/dev/null
        serve api
        python3 -B $TESTS/browser.py <<END
            open $(cat api)/?q=vacuum
            show document.querySelector('.note').innerText
            type  -full
            show document.forms[0].q.value + ': ' + document.querySelector('.note').innerText
            click li a
            show document.title + ' ' + document.body.innerText + ' ' + origin
            back
            back
            show document.forms[0].q.value + ': ' + document.querySelectorAll('li').length
            type  tonight site:"$PWD/my docs"
            show document.querySelector('cite').innerText.replace('$PWD', '')
            click li a
            show document.body.innerText
END
    "#;
    let output = "
        2 results. Page 1 of 1.
        vacuum -full: 1 result. Page 1 of 1.
        Care To vacuum null
        vacuum: 2
        /my docs/plan #1.txt
        Run a full vacuum at the café tonight
    ";
    expect(&Sandbox::new(), "web", script, output);
}

#[test]
fn only_files_of_the_index_are_served() {
    let script = r#"
        mkdir docs; echo one | tee docs/{kept,swapped}.txt docs/.hidden.txt outside.txt >/dev/null
        search crawl docs --index $INDEX >/dev/null
        ln -sf ../outside.txt docs/swapped.txt; echo new >docs/later.txt
        serve api
        for name in kept swapped later .hidden ../outside ..%2Foutside; do
            curl -s --path-as-is -o /dev/null -w '%{http_code} ' "$(cat api)/file$PWD/docs/$name.txt"
        done
    "#;
    expect(&Sandbox::new(), "web", script, "200 404 404 404 404 404");
}

#[test]
fn results_are_counted_in_pages_and_snippets_leave_menus_out() {
    let script = r#"
        mkdir docs; for n in {1..23}; do echo "otter $n" >docs/$n.txt; done
        menu='<a href=x>Home</a> | <a href=y>Sea birds</a>'
        echo "<title>Terns</title><div>$menu</div><p><a href=z>Terns</a> are birds of the sea." >docs/a.html
        echo "<title>Auks</title><header>Acme $menu</header><p>Auks dive." >docs/b.html
        echo "<title>Gulls</title><p>Acme $menu<main>Gulls glide.</main><div class='wide sidebar'>More</div>" >docs/c.html
        search crawl docs --index $INDEX >/dev/null
        serve api
        for offset in 10 30 5000; do curl -s "$(cat api)/?q=otter&offset=$offset" | grep -o '23 results[^<]*'; done
        for query in 'terns sea birds' auks 'auks acme' gulls; do search query "$query" --index $INDEX | sed -n 3p; done
    "#;
    let output = "
        23 results. Page 2 of 3.
        23 results. The last page is page 3.
        23 results. The last page is page 3.
        Terns are birds of the sea.
        Auks dive.
        Auks dive.
        Gulls glide.
    ";
    expect(&Sandbox::new(), "web", script, output);
}
