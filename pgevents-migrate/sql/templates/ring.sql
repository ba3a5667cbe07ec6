IF pgevents.reader_sleeps({{stream}}) THEN
        rang := pgevents.ring({{stream}});
    END IF;
