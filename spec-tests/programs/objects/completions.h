#pragma once

void a_send_with_immediate_data_says_so_in_its_completion(void);
void reading_a_field_that_was_not_asked_for_crashes(void);
