//! What a site says in its headers.

use crate::{Sandbox, expect};

#[test]
fn packed_pages_and_undeclared_encodings_are_read_and_an_unknown_packing_is_named() {
    let script = r#"
        for name in gzip deflate lzip; do page $name.answer $'200\nContent-Type: text/html\nContent-Encoding: '$name; done
        echo walrus | gzip | tee www/lzip >www/gzip
        python3 -c 'import sys, zlib; sys.stdout.buffer.write(zlib.compress(b"narwhal"))' >www/deflate
        printf 'Le caf\xe9 est tr\xe8s bon' >www/old.html
        page start.html "$(printf '<a href=%s>x</a>' gzip deflate lzip old.html)"
        search crawl $SITE/start.html --index $INDEX 2>&1 | grep -o 'Content-Encoding "lzip"'
        found walrus; found narwhal; found très
    "#;
    expect(
        &Sandbox::new(),
        "web",
        script,
        "Content-Encoding \"lzip\"\nwalrus: gzip\nnarwhal: deflate\ntrès: old.html",
    );
}

#[test]
fn rules_are_followed_through_five_redirects_to_another_host_and_only_ours_bind() {
    let script = r#"
        mkdir -p other/www; printf 'User-agent: *\nDisallow: /private\n' >other/www/rules
        (cd other; exec python3 -B $TESTS/site_server.py >/dev/null 2>&1) &
        eventually test -e other/address
        from=robots.txt
        for to in /1 /2 /3 /4 $(cat other/address)/rules; do page $from.answer $'301\nLocation: '$to; from=${to#/}; done
        page ours.answer $'200\nContent-Type: text/html\nX-Robots-Tag: Cairn-Search: noindex'
        page theirs.answer $'200\nContent-Type: text/html\nX-Robots-Tag: slurp: nofollow, noindex'
        for name in private.html ours theirs; do page $name "otter $name"; done
        page start.html "$(printf '<a href=%s>x</a>' private.html ours theirs)"
        search crawl $SITE/start.html --index $INDEX >/dev/null
        found otter
    "#;
    expect(&Sandbox::new(), "web", script, "otter: theirs");
}

#[test]
fn a_site_gets_the_rest_that_it_asks_for_in_seconds_or_until_a_date() {
    let script = r#"
        for rest in 86400 "$(date -ud tomorrow '+%a, %d %b %Y %T GMT')"; do
            page busy.answer $'429\nRetry-After: '"$rest"
            ! search crawl $SITE/busy --index $INDEX 2>errors
            grep -c 'cannot crawl.*asks not to be called' errors
        done
        grep -c 'GET /busy' requests
        page busy.answer $'503\nRetry-After: 2'
        began=$SECONDS; ! search crawl $SITE/busy --index $INDEX 2>errors
        (( SECONDS - began >= 4 )) && grep -c 'GET /busy' requests
    "#;
    expect(&Sandbox::new(), "web", script, "1\n1\n2\n5");
}
