-- The end of the install script, with every table and function in place.

PERFORM pgevents_internal.check_host();
PERFORM pgevents_internal.drop_retired_functions();
PERFORM pgevents_internal.record_code_digest();
PERFORM pgevents_internal.renew_triggers();
PERFORM pgevents_internal.set_privileges();
PERFORM pgevents_internal.begin_looking();

END IF;

PERFORM set_config('client_min_messages', callers_messages, true);
PERFORM set_config('search_path', callers_search_path, true);
END;
